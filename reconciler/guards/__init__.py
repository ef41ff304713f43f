"""Whether a proposed eviction may happen now; if not, why and until when."""
