package redisid

import (
	"io/fs"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryCallNamesItsKeyLiterally(t *testing.T) {
	t.Parallel()
	paths, err := fs.Glob(luaFiles, "lua/*")
	require.NoError(t, err)
	var callCount int
	for _, path := range paths {
		source, err := luaFiles.ReadFile(path)
		require.NoError(t, err)
		for _, call := range regexp.MustCompile(`redis\.p?call.*`).FindAllString(string(source), -1) {
			require.Regexp(t, `^redis\.p?call\(('TIME'|'INFO'|'[A-Z]+', KEYS\[\d\][,)])`, call, path)
			callCount++
		}
	}
	require.Positive(t, callCount)
}
