# clang-link.sh's part for a config without LTO. Kbuild's objects stay the baseline's, and so do the symbol versions.
# At the link, the trained files are compiled again and go through LTO, whose object then takes their place.

case " $* " in
*" vmlinux.a "*) listed=vmlinux.a objects=$($AR t vmlinux.a) ;;
*" @${output%.o}.mod "*) listed=@${output%.o}.mod objects=$(cat "${listed#@}") ;;
*) exec "$linker" "$@" ;;
esac
inputs=$("$wrappers/lto/compile" $objects)
[ "$inputs" != "$objects" ] || exec "$linker" "$@"
echo "$output" >>.kpgo-changed
echo "$inputs" >"$output.sources" # for lto/map
generated=$output.lto

# usage: link_instead INPUTS ARGUMENT...
link_instead() {
	echo "$1" >"$output.inputs"
	shift
	for argument; do
		shift
		[ "$argument" != "$listed" ] || argument=@$output.inputs
		set -- "$@" "$argument"
	done
	"$linker" "$@"
}

# Only LTO's object is kept. The other objects take part so that LTO drops the weak functions which they override.
run_lto() {
	rm -f "$generated"
	# pahole reads one file's debug information at a time, which is how it skips Rust's. With this option LLVM gives
	# each file its own copy of the types. It makes no type units of C.
	link_instead "$inputs" "$@" --strip-debug --lto-obj-path="$generated" -mllvm -generate-type-units
	rm "$output"
}

finish_link() {
	# LTO's object takes the place of its first file, so that the first of two weak functions still wins.
	final= changed= objtool= unplaced=$generated
	for input in $inputs; do
		case $input in *.trained)
			object=${input%.trained}
			[ "$objtool" ] || objtool=$(sed -n '1s/.* ; \([^ ]*objtool .*\) [^ ]*\.o *$/\1/p' "${object%/*}/.${object##*/}.cmd")
			if [ "$(head -c 2 "$input")" = BC ]; then
				input=$unplaced unplaced=
			else
				cp "$input" "$object.fixed" # objtool changes an object in place, and takes it only once
				input=$object.fixed
				"$wrappers/kpgo-fix-object" "$input"
			fi
			changed="$changed $input"
			;;
		esac
		final="$final $input"
	done
	$NM --defined-only "$generated" | sed -n 's/.* \(\(.*\)\.kpgo_[0-9a-f]*\)$/\1 \2/p' >"$output.names"
	$OBJCOPY --redefine-syms="$output.names" "$generated"
	# With IBT, Kbuild runs objtool after this link. Otherwise it ran it on each object, and the new ones need it too.
	for object in ${objtool:+$changed}; do $objtool --link "$object"; done
	"$wrappers/lto/script" "$generated" $inputs >"$output.lds"
	link_instead "$final" "$@" -T "$output.lds"
}
