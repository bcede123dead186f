// Package idgentest is idgen for an application's unit tests: every built-in tag works with no Redis
// and no store, and gives the same keys in every run.
//
//	ids := idgentest.New(t)
//	err := db.Use(ids)
//
// Keys have the shape of the real ones. Counters start at 1, or above the rows that the tables have,
// and keys that hold a time are from the first moments of 2027. Gapless numbers are counted in the
// database being written, as in production. Dates in a format come from GORM's NowFunc.
package idgentest

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/txcounter"
	"github.com/gorm-idgen/idgen/internal/uuidgen"
)

var (
	start    = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	failures sync.Map // *idgen.Plugin to *failure
)

// New returns a plugin with the strategies segment, ticket, redis, snowflake and gapless. It is closed
// and unregistered at the end of the test, so the next test can use its own plugin on the same *gorm.DB.
func New(t testing.TB) *idgen.Plugin {
	t.Helper()
	f, counters := new(failure), txcounter.Open("")
	used := &databases{generator: generator{ids: uuidgen.Repeatable(start)}}
	ids := idgen.New(
		newMemory("segment", f), newMemory("ticket", f), newMemory("redis", f), newMemory("snowflake", f),
		gapless{counters, used, f},
	)
	failures.Store(ids, f)
	t.Cleanup(func() {
		failures.Delete(ids)
		if err := ids.Close(); err != nil {
			t.Error(err)
		}
		used.unregisterPlugin(ids)
	})
	return ids
}

// Fail makes every request for a new key fail with err, until it is called with nil. Unless err is
// idgen.ErrExhausted, the error also matches idgen.ErrUnavailable. ids must be from New.
func Fail(t testing.TB, ids *idgen.Plugin, err error) {
	t.Helper()
	found, _ := failures.Load(ids)
	f, ok := found.(*failure)
	if !ok {
		t.Fatal("idgentest: Fail needs a plugin from idgentest.New")
	}
	if err != nil && !errors.Is(err, idgen.ErrExhausted) && !errors.Is(err, idgen.ErrUnavailable) {
		err = fmt.Errorf("%w: %w", idgen.ErrUnavailable, err)
	}
	f.cause.Store(&err)
}

type failure struct{ cause atomic.Pointer[error] }

func (f *failure) err() error {
	if cause := f.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}
