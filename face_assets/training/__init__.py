"""Step 8: fine-tuning a recogniser with the ArcFace loss, and deciding whether to promote it."""
