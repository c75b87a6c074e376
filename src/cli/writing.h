#pragma once

// For a command that writes a NewFile: a signal leaves none of it behind, and a limit on the size of files is an error
// like a full disk.
void prepare_for_writing(void);
