"""Step 2, first half: detecting faces and their landmarks on canvases."""
