// Package test groups the tests that span the whole engine. It has no code of its own.
//
//   - harness gives a test a store, and processes whose links to it can fail.
//   - contract tells one story for each promise, through the public API.
//   - sim runs random histories under faults, and checks all that they saw.
//   - compat holds databases that releases have stored, and is never regenerated.
//   - testserver starts real stores on loopback.
package test
