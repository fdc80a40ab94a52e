"""Teaching: answers that are fitted to a user's examples, from the features that the model gives."""
