package callbacks

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/strategies"
)

// tagPattern matches one key of a struct tag, and its value if that is quoted.
var tagPattern = regexp.MustCompile(`([\w.-]+)\s*:\s*("(?:[^"\\]|\\.)*")?`)

// tagOf finds our tag also where StructTag.Lookup would not, as after a stray space or comma. To
// miss it would leave the keys to each shard's AUTO_INCREMENT.
func tagOf(tags reflect.StructTag) (string, bool) {
	for _, match := range tagPattern.FindAllStringSubmatch(string(tags), -1) {
		if strings.EqualFold(match[1], "idgen") {
			tag, _ := strconv.Unquote(match[2]) // the empty tag is refused
			return tag, true
		}
	}
	return "", false
}

// addedTags are those that a program gives to types it cannot edit.
type addedTags struct {
	mu      sync.Mutex
	byType  map[reflect.Type]map[string]string // by the path of the field, such as "Model.ID"
	used    map[reflect.Type]bool
	version atomic.Int64 // counts the added tags
}

// use returns the tags of a struct type, which can then get no more.
func (a *addedTags) use(t reflect.Type) map[string]string {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.used[t] = true
	return a.byType[t]
}

// peek is use for a type that can still get tags.
func (a *addedTags) peek(t reflect.Type) map[string]string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.byType[t]
}

// Tag gives a field of a model a tag, as if it were written there. same compares two tags.
func (ch *Chain) Tag(value any, name, tag string, same func(a, b string) bool) error {
	s, err := schema.Parse(value, new(sync.Map), schema.NamingStrategy{})
	if err != nil {
		return wrapError("Tag needs a model", err)
	}
	f := s.LookUpField(name)
	if f == nil {
		return wrapError(s.Name, strategies.TagError{Err: fmt.Errorf("there is no field %q to tag", name)})
	}
	a, path := &ch.added, f.BindName()
	a.mu.Lock()
	defer a.mu.Unlock()
	has, tagged := a.byType[s.ModelType][path]
	if written, ok := writtenTag(s, f); ok {
		has, tagged = written, true
	}
	switch {
	case tagged && same(has, tag):
		return nil
	case tagged:
		return wrapError(s.Name+"."+path, strategies.TagError{Err: fmt.Errorf("it has the tag %q already", has)})
	case a.used[s.ModelType]:
		return wrapError(s.Name+"."+path, strategies.TagError{Err: errors.New("the model has been used without this tag (call Tag before Validate and any create)")})
	}
	tags := map[string]string{path: tag}
	maps.Copy(tags, a.byType[s.ModelType])
	trial := ch.newModel(s, schema.NamingStrategy{}, func(t reflect.Type) map[string]string {
		if t == s.ModelType {
			return tags
		}
		return a.byType[t]
	})
	if trial.err == nil && strings.TrimSpace(tag) != "-" && !slices.ContainsFunc(trial.keys, func(key *field.Field) bool { return key.Schema == f }) {
		trial.reject(s.Name+"."+path, errors.New("it is the key of another model, or lies in a struct whose tag is off"))
	}
	if trial.err == nil {
		a.byType[s.ModelType] = tags
		a.version.Add(1)
	}
	return trial.err
}

// writtenTag returns the tag on a field or, for a primary key, on the struct that embeds it.
func writtenTag(s *schema.Schema, f *schema.Field) (string, bool) {
	if tag, ok := tagOf(f.Tag); ok || !f.PrimaryKey {
		return tag, ok
	}
	embedding, _ := s.ModelType.FieldByName(f.BindNames[0])
	return tagOf(embedding.Tag)
}
