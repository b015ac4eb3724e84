"""The `chrome_bridge` transport: ChatGPT in the user's own Chrome."""
