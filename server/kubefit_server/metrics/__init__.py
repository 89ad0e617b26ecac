"""What the server exports to Prometheus, and the line that it logs for each request."""
