"""Plants defects in a model, one at a time, to see which of them its tests notice."""
