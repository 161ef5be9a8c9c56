// Package base groups what every other part uses. It has no code of its own.
//
// Nothing here knows of objects, tables or the manifest, and nothing imports another part.
//
//   - kv is the shared vocabulary: entries, key ranges, iterators, errors and the clock.
//   - hook guards the code that a program supplies, and holds the built-in hooks.
//   - crypt encrypts stored bytes.
//   - flight lets concurrent callers share one attempt at the same work.
//   - percore gives each core its own stripe of some state. With it, meter counts and times calls.
//   - spin is a mutex for locks that are held only briefly.
//   - quota reserves working memory, and offheap lends buffers outside Go's heap. Whoever
//     takes from either gives back exactly once.
//   - owner and lineage give new objects the owner, or the server's key, of the old ones.
package base
