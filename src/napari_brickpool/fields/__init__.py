"""What the bytes mean: values, units and colours."""
