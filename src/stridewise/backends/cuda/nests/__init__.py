"""Programs with loops and branches. The host steers, and all that touches an array runs on the device."""
