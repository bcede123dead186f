package dialect

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

// codedError keeps its SQLSTATE out of its text, as lib/pq 1.10 does.
type codedError string

func (codedError) Error() string      { return "pq: refused" }
func (e codedError) SQLState() string { return string(e) }

func TestMissingTableIsKnownByItsCode(t *testing.T) {
	c := Postgres
	require.True(t, c.MissingTable(errors.Join(codedError("42P01"))))
	require.False(t, c.MissingTable(codedError("42501")))
	require.False(t, c.MissingTable(nil))
}
