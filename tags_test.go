package idgen

import (
	"context"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/strategies"
)

func TestTagsAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	want := tag{"redis", []option{{"prefix", "Shop:Order"}, {"step", "10"}}}
	for _, text := range []string{
		"redis,prefix=Shop:Order,step=10",
		"redis;prefix:Shop:Order;step:10;",
		" Redis , PREFIX = Shop:Order ;\tStep : 10 ",
		",redis,,prefix='Shop:Order'，step=10",
	} {
		got, err := parseTag(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
}

// anyCounter accepts every option and has no store.
type anyCounter struct{}

func (anyCounter) Name() string { return "counter" }

func (anyCounter) Open(strategies.Spec) (strategies.Source, error) {
	return strategies.Source{Options: []string{"prefix", "step"}, Dense: true, Reserve: func(_ context.Context, req strategies.Request) (strategies.Block, error) {
		return strategies.Block{First: req.Floor + 1, Count: req.Count}, nil
	}}, nil
}

func TestTagMessages(t *testing.T) {
	t.Parallel()
	p := New(anyCounter{})
	for text, message := range map[string]string{
		"":                                   "the tag is empty",
		"prefix=order":                       `starts with "prefix=order", not with a strategy`,
		"redis":                              `strategy "redis" was not passed to idgen.New (this plugin has counter, nanoid, typeid, ulid, uuid)`,
		"uuid":                               "gives integers",
		"counter,prefx=a":                    `unknown option "prefx" (counter takes prefix, step, start, end)`,
		"counter,mode=incr":                  `unknown option "mode"`,
		"counter,shard=UserID,shards=4":      `unknown option "shard"`,
		"counter,prefix=a,Prefix=b":          `option "prefix" is repeated`,
		"counter,prefix":                     "has no value",
		"counter,prefix=a step=5":            "put a comma between options",
		"counter,prefix=a\x00":               "control character",
		"counter,prefix=\xff":                "not UTF-8",
		"counter,step=0":                     "from 1 to 16777216",
		"counter,step=16777217":              "from 1 to 16777216",
		"counter,step=1e3":                   "not a whole number",
		"counter,start=-5":                   "from 1 to 4611686018427387904",
		"counter,start=99999999999999999999": "not a whole number",

		"counter,prefix=" + strings.Repeat("p", 65): "the most is 64",
	} {
		_, err := p.Sequence(text)
		require.ErrorIs(t, err, ErrInvalidTag, text)
		require.ErrorContains(t, err, message, text)
	}
}

// No tag panics, and one that parses means the same when it is written cleanly.
func FuzzTag(f *testing.F) {
	type Model struct {
		Text   string
		Number int32
		UserID int64
	}
	model, err := schema.Parse(&Model{}, new(sync.Map), schema.NamingStrategy{})
	require.NoError(f, err)
	f.Add("counter,prefix=order,step=1_000,start=5,shard=UserID,shards=16,format=ORD-%019d")
	f.Add(" UUID ; Version:5 ; from:'user_id' ; namespace:url ; format:HEX ")
	f.Fuzz(func(t *testing.T, text string) {
		p := New(anyCounter{})
		for _, field := range model.Fields {
			if key, err := p.bind(field, text); err == nil {
				require.True(t, key.Generator != nil || key.IsGapless())
			}
		}
		parsed, err := parseTag(text)
		if err != nil {
			return
		}
		clean := parsed.strategy
		for _, o := range parsed.options {
			clean += "," + o.name + "=" + o.value
		}
		again, err := parseTag(clean)
		require.NoError(t, err)
		require.True(t, reflect.DeepEqual(parsed, again), "%q is not %q", clean, text)
	})
}
