"""The one runtime that carries out any round plan on flat model vectors."""
