package testenv

import (
	"os"
	"strconv"

	"github.com/stretchr/testify/require"
)

// seedVariable names the environment variable with an additional seed. CI sets it to a random value.
const seedVariable = "IDGEN_SEED"

// Seeds returns the fixed seeds of a property test, followed by IDGEN_SEED if that is set.
func Seeds(t T, fixed ...uint64) []uint64 {
	t.Helper()
	text := os.Getenv(seedVariable)
	if text == "" {
		return fixed
	}
	seed, err := strconv.ParseUint(text, 10, 64)
	require.NoError(t, err, "%s must be an unsigned 64-bit integer", seedVariable)
	return append(fixed, seed)
}
