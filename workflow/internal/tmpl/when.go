package tmpl

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"github.com/Knetic/govaluate"
)

// When evaluates a condition whose tags are already expanded. The language is govaluate's,
// except that a bare word is a string. An empty condition is true.
func When(text string) (bool, error) { return (*Env)(nil).When(text) }

// When is the function of that name, charged to env.
func (env *Env) When(text string) (bool, error) {
	switch text {
	case "", "true":
		return true, nil
	case "false":
		return false, nil
	}
	words, err := splitCondition(text, env)
	if err != nil {
		return false, fmt.Errorf("invalid when condition %s: %w", excerpt(text), err)
	}
	result, err := evaluateCondition(text, words)
	if err != nil {
		cause := strings.TrimSpace(err.Error())
		return false, fmt.Errorf("invalid when condition %s: %.300s%s", excerpt(text), cause, quotingHint(words))
	}
	return result, nil
}

// CheckWhen returns an error if a condition is invalid whatever its tags stand for.
func (env *Env) CheckWhen(text string) error {
	_, err := env.When(replaceTags(scanner{text: text}, "x"))
	if err == nil || !HasTag(text) {
		return err
	}
	// Any other fault may come of the word that stands in for the values.
	if fault := lexicalFault.FindString(err.Error()); fault != "" {
		return fmt.Errorf("invalid when condition %s: %s", excerpt(text), fault)
	}
	return nil
}

// lexicalFault matches govaluate's messages about operators, quotes and parentheses.
var lexicalFault = regexp.MustCompile(`Invalid token: '[^']*'|Unclosed string literal|Unbalanced parenthesis`)

func evaluateCondition(text string, words []string) (result bool, err error) {
	defer recoverTo(&err)
	parsed, err := govaluate.NewEvaluableExpression(text)
	if err != nil {
		return false, err
	}
	tokens := parsed.Tokens()
	for i, token := range tokens {
		if pattern, ok := token.Value.(*regexp.Regexp); ok {
			tokens[i] = govaluate.ExpressionToken{Kind: govaluate.STRING, Value: pattern.String()}
		} else if token.Kind == govaluate.VARIABLE {
			tokens[i].Kind = govaluate.STRING
		}
	}
	separateIntegers(tokens, words)
	if parsed, err = govaluate.NewEvaluableExpressionFromTokens(tokens); err != nil {
		return false, err
	}
	value, err := parsed.Evaluate(nil)
	if err != nil {
		return false, err
	}
	result, ok := value.(bool)
	if !ok {
		return false, fmt.Errorf("want true or false, got %s", excerpt(fmt.Sprint(value)))
	}
	return result, nil
}

func quotingHint(words []string) string {
	if slices.Contains(words, "-") {
		return ` (an unquoted "-" is a minus; put text in quotes, as in "'a-b' == 'a-b'")`
	}
	return ` (text that is not a single word needs quotes, as in "'a b' == 'a b'")`
}

// separateIntegers nudges apart, in their true order, different integers that govaluate
// has rounded to the same float.
func separateIntegers(tokens []govaluate.ExpressionToken, words []string) {
	type integer struct {
		exact *big.Int
		token *govaluate.ExpressionToken
	}
	var large []integer
	for i := range tokens {
		rounded, _ := tokens[i].Value.(float64)
		if rounded < 1<<53 {
			continue
		}
		for len(words) > 0 {
			exact, ok := parseLargeInteger(words[0])
			words = words[1:]
			if ok {
				if f, _ := exact.Float64(); f != rounded {
					return // written in another form, such as hexadecimal
				}
				large = append(large, integer{exact, &tokens[i]})
				break
			}
		}
	}
	slices.SortFunc(large, func(a, b integer) int { return a.exact.Cmp(b.exact) })
	for i := 1; i < len(large); i++ {
		least := large[i-1].token.Value.(float64)
		if large[i].exact.Cmp(large[i-1].exact) != 0 {
			least = math.Nextafter(least, math.Inf(1))
		}
		large[i].token.Value = max(large[i].token.Value.(float64), least)
	}
}

func parseLargeInteger(word string) (*big.Int, bool) {
	const floatDigits = 309
	if len(word) > floatDigits {
		return nil, false
	}
	n, ok := new(big.Int).SetString(word, 10)
	return n, ok && n.BitLen() > 53
}

// splitCondition cuts text into literals, words and single symbols, and enforces the limits
// before govaluate's recursive parser sees it.
func splitCondition(text string, env *Env) ([]string, error) {
	if len(text) > maxWhenLength {
		return nil, fmt.Errorf("longer than the limit of %d MiB", maxWhenLength>>20)
	}
	if err := env.spend(float64(parseWeight * len(text))); err != nil {
		return nil, err
	}
	var words []string
	depth := 0
	for rest := strings.TrimSpace(text); rest != ""; {
		word := rest[:wordLength(rest)]
		words = append(words, word)
		rest = strings.TrimSpace(rest[len(word):])
		switch word {
		case "(":
			depth++
		case ")":
			depth--
		}
		if depth > maxWhenDepth {
			return nil, fmt.Errorf("nested deeper than the limit of %d", maxWhenDepth)
		}
		if len(words) > maxWhenTokens {
			return nil, fmt.Errorf("more words and symbols than the limit of %d", maxWhenTokens)
		}
	}
	return words, payPatterns(words, float64(len(text)), env)
}

// wordLength follows govaluate, in which either quote ends a string that the other began.
func wordLength(text string) int {
	const symbols = spaces + `'"[]()+-*/%&|^~!=<>?:,`
	ends, closer := symbols, 0
	switch c := text[0]; {
	case c == '\'' || c == '"':
		ends, closer = `'"`, 1
	case c == '[':
		ends, closer = "]", 1
	case strings.IndexByte(symbols, c) >= 0:
		return 1
	}
	for i := closer; i < len(text); i++ {
		if text[i] == '\\' {
			i++
		} else if strings.IndexByte(ends, text[i]) >= 0 {
			return i + closer
		}
	}
	return len(text)
}

var escape = regexp.MustCompile(`(?s)\\(.)`)

// payPatterns bounds the cost of "=~" and "!~" on a subject as long as the whole condition.
func payPatterns(words []string, length float64, env *Env) error {
	m := meter{env: env}
	for i := 2; i < len(words); i++ {
		if words[i-1] != "~" || words[i-2] != "=" && words[i-2] != "!" {
			continue
		}
		var err error
		if pattern := words[i]; pattern == "(" || i+1 < len(words) && words[i+1] == "+" {
			// A computed pattern may be as long as the condition, and repeat 1,000 times.
			err = m.charge(1000 * length * length)
		} else {
			if len(pattern) >= 2 && strings.IndexByte(`'"[`, pattern[0]) >= 0 {
				pattern = pattern[1 : len(pattern)-1]
			}
			_, _, err = payRegexp(&m, escape.ReplaceAllString(pattern, "$1"), length)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
