"""The paper's experiments. Each study is a module with its `ARMS` and its `section` of the page."""
