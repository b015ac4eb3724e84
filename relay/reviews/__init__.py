"""Reviews and chats: what is sent to another model, and the checking of its findings."""
