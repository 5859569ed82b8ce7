"""What people read: the commands' tables, and the report with its tables and figures."""
