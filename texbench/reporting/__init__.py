"""Tables, figures and HTML reports of benchmark results."""
