package strategies_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func requireRising(t *testing.T, keys []int64) {
	t.Helper()
	keytest.RequireDistinct(t, keys)
	require.True(t, slices.IsSorted(keys), "the keys do not rise")
}

func onKinds(t *testing.T, kinds []testenv.Kind, test func(*testing.T, testenv.Database)) {
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, testenv.NewDatabase(t, kind))
		})
	}
}

func remainders(keys []int64, n int64) (out []int64) {
	for _, key := range keys {
		out = append(out, key%n)
	}
	return out
}
