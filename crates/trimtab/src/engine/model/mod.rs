//! The engine against a model of the API server, in every order of events that a seed can find.
