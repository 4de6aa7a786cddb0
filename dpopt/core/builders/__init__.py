"""Each way of describing a model, compiled to the same validated `ModelData`."""
