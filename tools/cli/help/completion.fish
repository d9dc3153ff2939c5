function __ds4_pager_offers
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    $words[1] --complete $words[2..] "$typed" 2>/dev/null | string match '*'
end

complete -c ds4-pager -f -n '__ds4_pager_offers >/dev/null' -a '(__ds4_pager_offers)'
