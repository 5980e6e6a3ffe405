"""`evaluate`, its `Results`, their statistics and their replay."""
