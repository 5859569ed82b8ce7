"""What a workdir holds, in which format, and how earlier formats are read. It knows no method."""
