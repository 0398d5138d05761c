"""In a lesion vote, one model finds the lesions, another labels each, and the commonest disease wins."""
