// Package faults has no code, only the tests that break real servers under load.
package faults
