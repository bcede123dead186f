// Package keytest takes keys from sequences in tests.
package keytest

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/strategies"
)

// NewPlugin returns a plugin that is closed when the test ends.
func NewPlugin(t *testing.T, s ...strategies.Strategy) *idgen.Plugin {
	p := idgen.New(s...)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

// OpenSequence returns the sequence of a valid tag.
func OpenSequence(t *testing.T, p *idgen.Plugin, tag string) *idgen.Sequence {
	t.Helper()
	seq, err := p.Sequence(tag)
	require.NoError(t, err)
	return seq
}

// OpenClient returns a sequence with its own plugin, as in another process.
func OpenClient(t *testing.T, s strategies.Strategy, tag string) *idgen.Sequence {
	t.Helper()
	return OpenSequence(t, NewPlugin(t, s), tag)
}

// NextKey returns one key.
func NextKey(t *testing.T, seq *idgen.Sequence) int64 {
	t.Helper()
	key, err := seq.Next(context.Background())
	require.NoError(t, err)
	return key
}

// TakeSingleKeys calls Next n times.
func TakeSingleKeys(t *testing.T, seq *idgen.Sequence, n int) (keys []int64) {
	t.Helper()
	for range n {
		keys = append(keys, NextKey(t, seq))
	}
	return keys
}

// TakeBatch calls NextN for n keys.
func TakeBatch(t *testing.T, seq *idgen.Sequence, n int) []int64 {
	t.Helper()
	keys := make([]int64, n)
	require.NoError(t, seq.NextN(context.Background(), keys))
	return keys
}

// RequireNextError returns the error of a call of Next that must fail.
func RequireNextError(t *testing.T, seq *idgen.Sequence) error {
	t.Helper()
	key, err := seq.Next(context.Background())
	require.Error(t, err, "got the key %d", key)
	return err
}

// RequireDistinct fails unless keys are positive and distinct.
func RequireDistinct(t *testing.T, keys []int64) {
	t.Helper()
	sorted := slices.Sorted(slices.Values(keys))
	require.Positive(t, sorted[0])
	require.Zero(t, len(keys)-len(slices.Compact(sorted)), "keys are repeated")
}
