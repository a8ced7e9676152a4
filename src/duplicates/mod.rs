//! Whether two pictures are copies, edits of each other, or only similar.
