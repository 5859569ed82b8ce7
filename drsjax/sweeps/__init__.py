"""Many runs from one command. A cell is one method, with one choice of settings, on one seed."""
