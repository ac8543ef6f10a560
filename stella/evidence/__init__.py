"""What `stella exec` leaves for an auditor, and how it is read back.

| Module      | Holds                                                                   |
|-------------|-------------------------------------------------------------------------|
| `report`    | The report's keys, and the masking of secrets in it                     |
| `files`     | Writing a report, a summary or a policy that the command cannot forge   |
| `assessment`| What a report shows and whether it passes, as text and as Markdown      |
| `reading`   | Loading a report, and refusing a file that is not one                   |

`stella exec` loads only `report` unless it writes a file, so this module imports none of them.
"""
