"""Link prediction: the scores of pairs or triples, and the rankings that they give."""
