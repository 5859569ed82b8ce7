"""One run in one folder: joins the engine to the store."""
