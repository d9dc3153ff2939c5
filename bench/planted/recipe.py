"""The numbers behind synthetic routing, and behind the weights that follow it."""

# A synthetic score is a sum of standard normal terms with these weights, beside one of noise.
POPULARITY = 1.25  # never changes
WORD = 0.5  # the same whenever a word comes again
DRIFTS = ((0.9, 240.0), (1.4, 4.7))  # (weight, tokens until it has faded): the topic, the phrase
WORDS = 1000  # drawn by Zipf's law

EMBEDDING_RMS = 400.0
ANSWER_LOGIT = 40.0  # the others are standard normal
CHOICE_LOGITS = (4.0, 2.0)  # a router's first choice and its last; the others get zero
STREAM_GATE_GAIN = 1 / 16  # of the noise in a stream gate's `up`, which keeps the gate near 1/2
PROMPT_EMBEDDINGS = 4096  # distinct ones, repeated through the vocabulary

# By drafter: the chance that all of a pass's drafts up to each position are right.
ACCEPTANCE = {
    "mixed": (0.79, 0.60, 0.45, 0.34, 0.26),
    "code": (0.89, 0.77, 0.67, 0.58, 0.50),
    "wrong": (0.0, 0.0, 0.0, 0.0, 0.0),
}
CONFIDENCE_AUC = 0.87
SHARED_EXPERTS = 0.35  # of a wrong draft's, with the token that belongs in its place
DECOYS = 3  # wrong drafts for each place, so that passes which overlap seldom try the same one
