package idgen

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/google/uuid"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/uuidgen"
)

// storeless has the strategies that every plugin offers. They make 128-bit ids or random text.
var storeless = map[string]func(*Plugin, *schema.Field, *reader) (*field.Field, error){
	"uuid": (*Plugin).bindUUID, "ulid": (*Plugin).bindULID, "typeid": (*Plugin).bindTypeID, "nanoid": (*Plugin).bindNanoID,
}

var (
	uuidEncodings = map[string]format.Encoding{"": format.UUID, "hex": format.Hex}
	uuidVersions  = map[string]uuid.Version{"1": 1, "4": 4, "7": 7}
	uuidHashes    = map[string]func(uuid.UUID, []byte) uuid.UUID{"3": uuid.NewMD5, "5": uuid.NewSHA1}
	namespaces    = map[string]uuid.UUID{"dns": uuid.NameSpaceDNS, "url": uuid.NameSpaceURL, "oid": uuid.NameSpaceOID, "x500": uuid.NameSpaceX500}
)

const (
	defaultNanoIDSize = 21
	maxNanoIDSize     = 255
	base62            = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

var (
	nanoIDPrefix    = regexp.MustCompile(`^([[:alnum:]]([\w-]{0,61}[[:alnum:]])?)?$`)
	nanoIDAlphabets = map[string]string{
		"":       "_-" + base62,
		"base62": base62,
		"base58": "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz",
		"base36": base62[:36],
		"base32": "0123456789ABCDEFGHJKMNPQRSTVWXYZ",
		"hex":    base62[:16],
	}
)

func (p *Plugin) bindNanoID(f *schema.Field, r *reader) (*field.Field, error) {
	prefix, size, alphabetName := r.text("prefix"), r.number("size", maxNanoIDSize), r.text("alphabet")
	alphabet := nanoIDAlphabets[strings.ToLower(alphabetName)]
	switch err := r.finish(); {
	case err != nil:
		return nil, err
	case alphabet == "":
		return nil, fmt.Errorf("alphabet=%s is not base62, base58, base36, base32 or hex", alphabetName)
	case !nanoIDPrefix.MatchString(prefix):
		return nil, fmt.Errorf("prefix=%s is not up to 63 ASCII letters, digits, underscores and hyphens, with a letter or a digit at each end", prefix)
	case prefix != "":
		prefix += "_"
	}
	return field.NewNanoID(f, uuidgen.NewNanoID(prefix, alphabet, int(cmp.Or(size, defaultNanoIDSize))), p.generator(uuidgen.Raw))
}

func (p *Plugin) bindULID(f *schema.Field, r *reader) (*field.Field, error) {
	if err := r.finish(); err != nil {
		return nil, err
	}
	return field.NewRandomID(f, format.ULID, p.generator(uuidgen.ULID))
}

func (p *Plugin) bindTypeID(f *schema.Field, r *reader) (*field.Field, error) {
	encoding, err := format.TypeID(r.text("prefix"))
	if err = cmp.Or(r.finish(), err); err != nil {
		return nil, err
	}
	return field.NewRandomID(f, encoding, p.generator(7))
}

func (p *Plugin) bindUUID(f *schema.Field, r *reader) (*field.Field, error) {
	version, from, namespace, formatName := r.text("version"), r.text("from"), r.text("namespace"), r.text("format")
	number := strings.TrimPrefix(strings.ToLower(cmp.Or(version, "7")), "v")
	encoding, knownFormat := uuidEncodings[strings.ToLower(formatName)]
	switch hash, err := uuidHashes[number], r.finish(); {
	case err != nil:
		return nil, err
	case !knownFormat:
		return nil, fmt.Errorf("format=%s is not for uuid (use format=hex, or leave it out)", formatName)
	case hash != nil && from == "":
		return nil, errors.New("versions 3 and 5 hash a field (add from=Field)")
	case hash != nil:
		space, err := parseNamespace(namespace)
		if err != nil {
			return nil, err
		}
		return field.NewHashedID(f, encoding, from, func(name []byte) (uuid.UUID, error) { return hash(space, name), p.open() })
	case uuidVersions[number] == 0:
		return nil, fmt.Errorf("version=%s is not 1, 3, 4, 5 or 7", version)
	case from != "" || namespace != "":
		return nil, errors.New("from and namespace are for versions 3 and 5 (add version=5)")
	}
	return field.NewRandomID(f, encoding, p.generator(uuidVersions[number]))
}

func parseNamespace(text string) (uuid.UUID, error) {
	if known, ok := namespaces[strings.ToLower(cmp.Or(text, "dns"))]; ok {
		return known, nil
	}
	namespace, err := uuid.Parse(text)
	if err != nil {
		err = fmt.Errorf("namespace=%s is not dns, url, oid, x500 or a UUID", text)
	}
	return namespace, err
}

func (p *Plugin) generator(version uuid.Version) func(int, func(int, uuidgen.Key)) error {
	return func(n int, yield func(int, uuidgen.Key)) error {
		if err := p.open(); err != nil {
			return err
		}
		return p.generateIDs(version, n, yield)
	}
}

// open returns ErrClosed after Close.
func (p *Plugin) open() error {
	if p.runtime.IsClosed() {
		return ErrClosed
	}
	return nil
}
