"""What a person does from the dashboard, with the token that `relay open` gave their browser."""
