"""Where bricks come from, what they hold and how much room they need. No torch."""
