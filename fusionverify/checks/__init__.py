"""The judges. They share no logic with what they judge, and are handed their backend."""
