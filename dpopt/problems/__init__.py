"""The two array problems that every criterion reduces to, and the proofs of their error bounds."""
