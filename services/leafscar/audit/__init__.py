"""Questions to the record, and proof of it. This package appends nothing but the outcomes of verifications."""
