"""The program forms and facts about them."""
