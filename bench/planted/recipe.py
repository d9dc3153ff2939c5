"""The numbers behind synthetic routing, and behind the weights that follow it."""

# A synthetic score is a sum of standard normal terms with these weights, beside one of noise.
POPULARITY = 1.25  # never changes
WORD = 0.5  # the same whenever a word comes again
DRIFTS = ((0.9, 240.0), (1.4, 4.7))  # (weight, tokens until it has faded): the topic, the phrase
WORDS = 1000  # drawn by Zipf's law

EMBEDDING_RMS = 400.0
ANSWER_LOGIT = 40.0  # the others are standard normal
CHOICE_LOGITS = (4.0, 2.0)  # a router's first choice and its last; the others get zero
PROMPT_EMBEDDINGS = 4096  # distinct ones, repeated through the vocabulary
