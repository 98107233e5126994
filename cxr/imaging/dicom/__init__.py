"""DICOM files: their tags, and their pixels as a viewer shows them."""
