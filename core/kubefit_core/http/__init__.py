"""What the server and the gateway must do alike over HTTP."""
