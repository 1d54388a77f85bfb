"""Every primitive in pure torch: the fallback on any device."""
