// Package tool is the slatekv command; cmd/slatekv only calls [Main].
//
// Each subcommand is a method of tool that returns a cobra.Command, and root lists
// them all. To add one, write such a method, wrap its body in tool.run, which hands it
// the database's options, and take its flags from flags.go where they exist.
//
// # Invariants
//
//   - A command reaches a database only through the library's public packages.
//   - It becomes the writer only in openWriter, which refuses to replace a live writer
//     unless told to, and leaves the database's stored settings as they are. Only serve,
//     which is the database's own program, opens it with the settings as they stand.
//   - Results go to standard output; progress, questions and errors to standard error.
//   - The exit code is 1 only for a key that is absent, and 2 for any failure.
//
// # Who owns what
//
// Main owns the process's signals and streams. tool.read and tool.write own the handle
// that they open, and close it even after an interrupt.
//
// # Sub-packages
//
// rowio reads and writes rows as text, and settings reads options from a file and the
// environment. serve is the network service, and command has the signal handling that
// slatebench shares.
package tool
