"""Reviews: what is sent, what is asked, and how much of the answer stands up."""
