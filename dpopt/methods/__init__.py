"""Dynamic programming. Each method is a generator of steps; the driver decides when to stop."""
