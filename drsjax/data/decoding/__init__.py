"""From files and arrays to pixels, labels and splits, whatever dataset they belong to."""
