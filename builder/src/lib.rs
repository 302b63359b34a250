//! Turns a profile into a pack: sweep, search, model, fit, verify and report.
