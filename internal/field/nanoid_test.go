package field

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/uuidgen"
)

func TestShortNanoIDsOfOneStatementAreDistinct(t *testing.T) {
	t.Parallel()
	set, err := newTextSetter(reflect.TypeFor[string](), "")
	require.NoError(t, err)
	generateSeed := func(count int, yield func(int, uuidgen.Key)) error {
		return uuidgen.Repeatable(time.Time{}).GenerateIDs(uuidgen.Raw, count, yield)
	}
	ids, rows := make([]string, 4), make([]Row, 4)
	for i := range rows {
		rows[i].Cell = reflect.ValueOf(ids).Index(i)
	}
	_, err = nanoIDs{uuidgen.NewNanoID("", "aAbB", 2), generateSeed, set, true}.GenerateKeys(nil, rows)
	require.NoError(t, err)
	require.ElementsMatch(t, []string{"aa", "ab", "ba", "bb"}, strings.Fields(strings.ToLower(strings.Join(ids, " "))))
}
